"""The records that pass between the layers, and the rules for their values."""
