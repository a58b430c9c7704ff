"""What we say to customers, in each of their languages. Pure: no database, no clock."""
