"""A module per reader, whose seeds() gives bytes by name. NAME.dict holds a format's words."""
