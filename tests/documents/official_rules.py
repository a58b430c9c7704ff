"""Where each format's schema and rules are: in the `factur-x` package, or among the samples."""

from functools import cache
from importlib.resources import files

import pytest
from facturx import xml_check_xsd
from lxml import etree

SHIPPED = files("facturx") / "xsd_and_schematron"
FACTUR_X = SHIPPED / "facturx-en16931/FACTUR-X_EN16931.xslt"
FRENCH = SHIPPED / "cii-schematron-fr-ctc/BR-FR-Flux2-Schematron-CII.xslt"
EUROPEAN_UBL = SHIPPED / "ubl-2.1/EN16931-UBL-validation.xslt"
NATIONAL_UBL = {
    "peppol": "einvoice-rules/peppol/PEPPOL-EN16931-UBL.sch",
    "xrechnung": "einvoice-rules/xrechnung/ubl/XRechnung-UBL-validation.sch",
}


def rules_of(format, samples):
    if format not in NATIONAL_UBL:
        return [FACTUR_X, FRENCH] if format == "factur-x-fr" else [FACTUR_X]
    national = samples() / NATIONAL_UBL[format]
    if not national.exists():
        pytest.skip(f"the rules of {format} are not here")
    return [EUROPEAN_UBL, national]


def check_schema(xml, format):
    if format in NATIONAL_UBL:
        root = etree.fromstring(xml)
        _ubl_schema(etree.QName(root).localname).assertValid(root)
    else:
        xml_check_xsd(xml, flavor="factur-x", level="en16931")


@cache
def _ubl_schema(root):
    return etree.XMLSchema(file=str(SHIPPED / f"ubl-2.1/maindoc/UBL-{root}-2.1.xsd"))
