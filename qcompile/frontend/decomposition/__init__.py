"""`Circuit.decompose`: rewrite gates as those of a basis."""
