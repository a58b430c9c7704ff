"""The journal as an accountant takes it: in the chart of accounts, to read or to import."""
