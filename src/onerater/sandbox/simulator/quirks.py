"""Account settings, and what Stripe's documentation leaves open. See docs/simulator.md."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Quirks:
    item_metadata_on_lines: bool = True
    revision_keeps_item_ids: bool = False
    invoice_created_when_paused: bool = True
    empty_final_invoice: bool = False
    final_invoice_is_draft: bool = True
    final_invoice_reason: str = "subscription_cycle"
    leftover_items_billed: bool = False
    add_lines_atomic: bool = False
    refused_add_lines_keeps_earlier: bool = False
    not_editable_code_on_items: bool = True
    uncollectible_can_be_voided: bool = True
    unpaid_invoices_stay_draft: bool = True
    round_lines_up: bool = False
    negative_lines_with_automatic_tax: bool = False
    tax_is_dropped_without_location: bool = False
    archived_rates_stay_usable: bool = False
    one_off_inherits_from_subscription: bool = False
    cancelled_incomplete_expires: bool = True
    failed_first_debit_voids_invoice: bool = True
    prebilled_renewals_are_invoiced: bool = False
    permission_checked_first: bool = True
    events_dated_by_test_clock: bool = False

    events_have_context: bool = False
    updates_redate_cancellation: bool = False
    cancel_when_disputed: bool = False
    fee_tax_percent: int = 0
    debit_days: int = 5
    account_api_version: str | None = None
    draft_delay_seconds: int = 0
    draft_seconds: int = 3600
    charge_delay_seconds: int = 3600
    first_webhook_retry_seconds: int = 300
    upcoming_days: int = 7
    payment_retry_days: tuple[int, ...] = (3, 5, 7)
    after_failed_payments: Literal["unpaid", "canceled", "past_due", "paused"] = "unpaid"
    automatic_tax_percent: int = 20
    automatic_tax_by_default: bool = False
    tax_settings_complete: bool = True
    default_tax_behavior: Literal["exclusive", "inclusive", "inferred_by_currency"] | None = (
        "inferred_by_currency"
    )
    default_tax_code: str | None = "txcd_10103001"
