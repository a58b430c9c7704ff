"""An invoice or credit note as PDF/A-3b, with its e-invoice inside."""

import pickle
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from tempfile import NamedTemporaryFile
from typing import Any

from facturx import generate_from_file, get_facturx_xml_from_pdf

from onerater.documents.einvoice import follows_french_rules, xml_for_pdf
from onerater.documents.fonts import printable
from onerater.documents.model import Document
from onerater.documents.page import page_content, title
from onerater.documents.statement import Statement
from onerater.documents.statement_page import statement_content
from onerater.documents.typesetting import is_long, typeset
from onerater.errors import TooLargeError

_SECONDS_MAX = 900

# One thread does it all, since memory that a thread has used is kept for that thread.
_renderer = ThreadPoolExecutor(1, "renderer")


def render_pdf(document: Document) -> bytes:
    """Renders the PDF, with any XML that `xml_for_pdf` gives. Safe from any thread.

    The bytes differ from call to call, so keep the copy that was issued.
    """
    return _renderer.submit(_render, document).result()


def render_statement(statement: Statement) -> bytes:
    """Renders a statement of account. Safe from any thread."""
    return _renderer.submit(typeset, statement_content(statement)).result()


def carries(pdf: bytes, document: Document) -> bool:
    """Tells whether a PDF of ours, from whichever release, is the document's e-invoice."""
    _, xml = get_facturx_xml_from_pdf(pdf, check_xsd=False, check_schematron=False)
    if not xml or (document.tax and document.accounting_tax and b"TaxCurrencyCode>" not in xml):
        return False
    return document.einvoice_format == "factur-x" or follows_french_rules(xml)


def _render(document: Document) -> bytes:
    content = page_content(document)
    return (_assemble_apart if is_long(content) else _assemble)(document, content)


def _assemble_apart(document: Document, content: Mapping[str, Any]) -> bytes:
    """Assembles it in another process, since one keeps the memory that a long document took."""
    ended = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((document, content)),
        capture_output=True,
        timeout=_SECONDS_MAX,
    )
    if ended.returncode != 0:
        *_, cause = f"exit code {ended.returncode}\n{ended.stderr.decode()}".splitlines()
        raise RuntimeError(f"the typesetter stopped ({cause})")
    outcome: bytes | TooLargeError = pickle.loads(ended.stdout)
    if isinstance(outcome, TooLargeError):
        raise outcome
    return outcome


def _assemble(document: Document, content: Mapping[str, Any]) -> bytes:
    pdf = typeset(content)
    xml = xml_for_pdf(document)
    if xml is None:
        return pdf
    name = printable(f"{title(document)} {document.number}")
    # Without a file of its own to write to, the library appends to part of the one it read.
    with NamedTemporaryFile(suffix=".pdf") as with_xml:
        generate_from_file(
            BytesIO(pdf),
            xml,
            flavor="factur-x",
            level="en16931",
            # That check would post the invoice to a server.
            check_schematron=False,
            lang=document.language,
            afrelationship="alternative",
            pdf_metadata={
                "title": name,
                "subject": name,
                "author": printable(document.seller.name),
            },
            output_pdf_file=with_xml.name,
        )
        return with_xml.read()


if __name__ == "__main__":
    try:
        pickle.dump(_assemble(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    except TooLargeError as error:
        pickle.dump(error, sys.stdout.buffer)
