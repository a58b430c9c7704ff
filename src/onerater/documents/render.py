"""An invoice or credit note as PDF/A-3b, with its e-invoice inside."""

import json
import threading
from functools import cache
from pathlib import Path

import typst
from facturx import generate_from_binary

from onerater.documents.einvoice import invoice_xml
from onerater.documents.fonts import font_families, printable, typst_fonts
from onerater.documents.model import Document
from onerater.documents.page import page_content, title

_TEMPLATE = Path(__file__).parent / "templates" / "document.typ"

# The compiler holds the inputs of the document it is working on.
_compiler_lock = threading.Lock()


def render_pdf(document: Document) -> bytes:
    """The PDF; it has no XML if `missing_for_einvoice` gives a reason. Safe from any thread.

    The bytes differ from call to call, so keep the copy that was issued.
    """
    inputs = {"document": json.dumps(page_content(document)), "fonts": json.dumps(font_families())}
    with _compiler_lock:
        pdf = _compiler().compile(
            format="pdf", sys_inputs=inputs, pdf_standards="a-3b", pdf_tags=False
        )
    assert isinstance(pdf, bytes)
    xml = invoice_xml(document)
    if xml is None:
        return pdf
    name = printable(f"{title(document)} {document.number}")
    with_xml: bytes = generate_from_binary(
        pdf,
        xml,
        flavor="factur-x",
        level="en16931",
        # That check would post the invoice to a server.
        check_schematron=False,
        afrelationship="alternative",
        pdf_metadata={"title": name, "subject": name, "author": printable(document.seller.name)},
    )
    return with_xml


@cache
def _compiler() -> typst.Compiler:
    return typst.Compiler(_TEMPLATE, font_paths=typst_fonts())
