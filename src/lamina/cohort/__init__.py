"""The folder that `predict` fills: its masks, table, records, decisions and corrections."""
