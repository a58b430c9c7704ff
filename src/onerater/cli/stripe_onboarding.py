"""`onerater stripe import` and `onerater stripe setup`."""

from onerater.cli.frame import AsJson, Preview, command, exit_with_findings, open_engine
from onerater.cli.output import print_json, progress, say, warn
from onerater.findings.wording import counted
from onerater.imports.stripe_account import StripeImport, import_from_stripe
from onerater.stripe_sync.endpoint import register_endpoint


@command("stripe import")
def import_(dry_run: Preview = False, as_json: AsJson = False) -> None:
    """Bring in the subscriptions on the catalog's Stripe prices, with their customers."""
    result = import_from_stripe(open_engine(), dry_run=dry_run, progress=progress)
    (print_json if as_json else _print_import)(result)
    if result.needs_a_person:
        exit_with_findings()


@command("stripe setup")
def setup(url: str, as_json: AsJson = False) -> None:
    """Register the webhook endpoint in Stripe. URL is where Stripe reaches this server."""
    endpoint = register_endpoint(open_engine(), url)
    if as_json:
        print_json(endpoint)
        return
    warn(f"{endpoint.url} is {endpoint.outcome}: {endpoint.id}, on {endpoint.api_version}.")
    if endpoint.secret:
        warn("Set this for `serve`. It is not printed again:")
        say(f"ONERATER_STRIPE_WEBHOOK_SECRET={endpoint.secret}")
    else:
        warn("Its secret is the same as before; Stripe's dashboard can show it.")
    for older in endpoint.superseded:
        warn(f"{older} has the same URL. Keep its secret set too, until you delete it in Stripe.")


def _print_import(result: StripeImport) -> None:
    say(
        f"{'Would take' if result.dry_run else 'Took'} on {counted(result.new, 'subscription')}; "
        f"{result.known} known already, {result.left_alone} left alone."
    )
    for price in result.unmapped_prices:
        say(
            f"No plan names {price.price} ({counted(price.subscriptions, 'subscription')}). "
            "To bill their usage, add it to a plan's stripe_prices."
        )
    for price in result.metered_prices:
        effect = "Their usage is blocked until a meter's stripe_prices name it."
        if price.meter:
            effect = f"Stripe rates their {price.meter}, so we do not."
        say(f"{price.price} is metered ({counted(price.subscriptions, 'subscription')}). {effect}")
    for pair in result.in_both_sources:
        say(
            f"We bill {pair.customer} and Stripe bills {pair.stripe_customer}, with the same "
            f"{', '.join(pair.same)}. If that is one contract, end it on one side."
        )
    for stripe_id, cause in result.failures.items():
        warn(f"{stripe_id}: {cause}")
