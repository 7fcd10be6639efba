"""What the back ends share: the format of a plan, most of its encoding, and the steps of a call."""
