"""What customers owe once invoiced: payments, credits and write-offs."""
