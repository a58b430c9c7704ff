"""What each invoice and customer owes, as entries that are only appended."""
