"""Trying what we assume of Stripe in the user's own sandbox, a module for each topic."""

from onerater.doctor.stripe.contract.run import ContractReport, check_contract

__all__ = ["ContractReport", "check_contract"]
