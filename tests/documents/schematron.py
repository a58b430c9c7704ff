"""Runs official rules on each line `RULES HEX-ENCODED-XML`, answering with a line of JSON.

A process of its own, because Saxon can abort one that forks or runs threads.
"""

import json
import sys
from copy import deepcopy
from functools import cache
from pathlib import Path

from lxml import etree
from saxonche import PySaxonProcessor

SVRL = "{http://purl.oclc.org/dsdl/svrl}"
SCH = "{http://purl.oclc.org/dsdl/schematron}"
XSL = "{http://www.w3.org/1999/XSL/Transform}"


def as_stylesheet(path):
    """Translates Schematron to XSLT: in each pattern, a node meets the first rule that fits it."""
    schema = etree.parse(path).getroot()
    for include in schema.findall(f"{SCH}include"):
        schema.replace(include, etree.parse(path.parent / include.get("href")).getroot())
    names = {each.get("prefix"): each.get("uri") for each in schema.iter(f"{SCH}ns")}
    names |= {"xsl": XSL[1:-1], "xs": "http://www.w3.org/2001/XMLSchema"}
    sheet = etree.Element(f"{XSL}stylesheet", version="3.0", nsmap=names)

    def add(parent, tag, /, **attributes):
        return etree.SubElement(parent, XSL + tag, attributes)

    def declare(parent, scope):
        for let in scope.findall(f"{SCH}let"):
            add(parent, "variable", name=let.get("name"), select=let.get("value"))

    sheet.extend(map(deepcopy, schema.findall(f"{XSL}function")))
    declare(sheet, schema)
    report = etree.SubElement(add(sheet, "template", match="/"), f"{SVRL}schematron-output")
    for number, pattern in enumerate(schema.findall(f"{SCH}pattern")):
        mode = f"pattern{number}"
        declare(sheet, pattern)
        add(sheet, "mode", name=mode, **{"on-no-match": "deep-skip"})
        add(report, "apply-templates", select="/ | //* | //@*", mode=mode)
        add(sheet, "template", match="/", mode=mode, priority="-1000")
        for rank, rule in enumerate(pattern.findall(f"{SCH}rule")):
            body = add(sheet, "template", match=rule.get("context"), mode=mode, priority=str(-rank))
            declare(body, rule)
            assert {each.tag for each in rule.findall("*")} <= {f"{SCH}let", f"{SCH}assert"}
            for check in rule.findall(f"{SCH}assert"):
                failure = add(body, "if", test=f"not({check.get('test')})")
                text = etree.SubElement(
                    etree.SubElement(failure, f"{SVRL}failed-assert"), f"{SVRL}text"
                )
                text.text = f"{check.get('id')} {''.join(check.itertext())}"
    return etree.tostring(sheet, encoding="unicode")


with PySaxonProcessor(license=False) as saxon:

    @cache
    def compiled(path):
        compile_stylesheet = saxon.new_xslt30_processor().compile_stylesheet
        if path.suffix == ".sch":
            return compile_stylesheet(stylesheet_text=as_stylesheet(path), encoding="utf-8")
        return compile_stylesheet(stylesheet_file=str(path))

    for request in sys.stdin:
        rules, xml = request.rsplit(" ", 1)
        document = saxon.parse_xml(xml_text=bytes.fromhex(xml).decode(), encoding="utf-8")
        output = compiled(Path(rules)).transform_to_string(xdm_node=document)
        objections = etree.fromstring(output.encode()).iter(
            f"{SVRL}failed-assert", f"{SVRL}successful-report"
        )
        print(json.dumps([each.findtext(f"{SVRL}text").strip() for each in objections]), flush=True)
