"""Our copies of Stripe's invoices and credit notes, and the money on them."""
