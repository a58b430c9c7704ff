"""The SDK's way onto the network: plain urllib3, which costs a third of the default's time."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import stripe
import urllib3

_TIMEOUT = urllib3.Timeout(connect=5, read=30)
_CONNECTIONS_KEPT_MAX = 20


class Transport(stripe.HTTPClient):
    """An HTTP client that never retries or follows a redirect, and looks its proxy up once."""

    name = "urllib3"

    def __init__(self, api_base: str) -> None:
        super().__init__()
        options: dict[str, Any] = {
            "ca_certs": stripe.ca_bundle_path,
            "maxsize": _CONNECTIONS_KEPT_MAX,
        }
        target = urlsplit(api_base)
        proxy = None if proxy_bypass(target.netloc) else getproxies().get(target.scheme)
        if proxy:
            credentials = urllib3.util.parse_url(proxy).auth
            headers = urllib3.make_headers(proxy_basic_auth=credentials and unquote(credentials))
            self._pool: urllib3.PoolManager = urllib3.ProxyManager(
                proxy if "://" in proxy else f"http://{proxy}", proxy_headers=headers, **options
            )
        else:
            self._pool = urllib3.PoolManager(**options)

    def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None,
        post_data: Any = None,
        *,
        _usage: list[str] | None = None,
    ) -> tuple[str, int, Mapping[str, str]]:
        try:
            reply = self._pool.urlopen(
                method.upper(),
                url,
                body=post_data,
                headers=headers,
                timeout=_TIMEOUT,
                retries=False,
                redirect=False,
            )
        except urllib3.exceptions.HTTPError as error:
            raise stripe.APIConnectionError("No answer") from error  # type: ignore[no-untyped-call]
        return reply.data.decode(errors="replace"), reply.status, reply.headers
