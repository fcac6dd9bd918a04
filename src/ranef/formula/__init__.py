"""The formula language: text to syntax tree to model terms."""
