"""What every part needs and no user does: errors, checks of input, files, memory and optional imports."""
