"""Proofs for single examples."""
