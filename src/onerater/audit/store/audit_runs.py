"""The `audit_runs` table: the report of each past audit."""

from onerater.audit.report import AuditReport
from onerater.core.db.pool import Connection
from onerater.core.db.rows import find_value


def store_report(connection: Connection, report: AuditReport) -> None:
    connection.execute(
        "INSERT INTO audit_runs (ran_at, passed, report) VALUES (%s, %s, %s)",
        [report.ran_at, report.passed, report.model_dump_json()],
    )


def last_report(connection: Connection) -> AuditReport | None:
    report = find_value(connection, dict, "SELECT report FROM audit_runs ORDER BY id DESC LIMIT 1")
    return AuditReport.model_validate(report) if report else None
