"""Error curves, sanity checks, the report and its plots."""
