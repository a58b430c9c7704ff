"""What each customer owes, worked out from the manual alone. It uses only the standard library.

Money is in cents, or whatever is a currency's smallest unit. The model is told what people did,
and never sees an invoice of ours.
"""
