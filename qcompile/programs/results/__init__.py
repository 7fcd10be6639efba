"""What each kind of output makes of the rows that its readouts return."""
