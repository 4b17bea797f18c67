"""`ablate watch`: the report's page, served on loopback and kept current."""
