"""The result of one check."""

from typing import Literal

from pydantic import BaseModel


class Check(BaseModel):
    name: str
    status: Literal["ok", "note", "failure"]
    detail: str
    remedy: str | None = None


def ok(name: str, detail: str) -> Check:
    return Check(name=name, status="ok", detail=detail)


def problem(name: str, detail: str, remedy: str | None = None, *, fails: bool = True) -> Check:
    return Check(name=name, status="failure" if fails else "note", detail=detail, remedy=remedy)
