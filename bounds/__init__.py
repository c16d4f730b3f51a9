"""Certificates, and the generalisation bounds of both papers."""
