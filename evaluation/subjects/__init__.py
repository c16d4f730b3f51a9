"""A model and its examples, made ready for attacks and proofs."""
