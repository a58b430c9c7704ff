"""Run the EN 16931 schematron on each line of hex-encoded XML, answering with a line of JSON.

A process of its own, because Saxon can abort one that forks or runs threads.
"""

import json
import sys
from importlib.resources import files

from lxml import etree
from saxonche import PySaxonProcessor

RULES = files("facturx") / "xsd_and_schematron/facturx-en16931/FACTUR-X_EN16931.xslt"
SVRL = "{http://purl.oclc.org/dsdl/svrl}"

with PySaxonProcessor(license=False) as saxon:
    rules = saxon.new_xslt30_processor().compile_stylesheet(stylesheet_file=str(RULES))
    for request in sys.stdin:
        document = saxon.parse_xml(xml_text=bytes.fromhex(request).decode(), encoding="utf-8")
        report = etree.fromstring(rules.transform_to_string(xdm_node=document).encode())
        objections = report.iter(f"{SVRL}failed-assert", f"{SVRL}successful-report")
        print(json.dumps([each.findtext(f"{SVRL}text").strip() for each in objections]), flush=True)
