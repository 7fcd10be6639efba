"""The *methods*: the ways to hold a state. `method` has their interface, and `choice` lists them."""
