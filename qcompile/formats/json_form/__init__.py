"""The project's own JSON form of circuits and observables, which loses nothing. docs/json.md defines it."""
