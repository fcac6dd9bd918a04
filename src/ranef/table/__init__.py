"""Users' tables, turned into plain columns."""
