"""Parameters, and the expressions of them that angles are."""
