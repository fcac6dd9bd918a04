"""A formula applied to a table: fixed columns, group codes, and the encoder for new rows."""
