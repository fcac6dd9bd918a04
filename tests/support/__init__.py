"""Independent calculations and made-up data that the tests share."""
