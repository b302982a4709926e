"""World definitions: their fields, file formats and the random generator."""
