"""A hook for schemathesis, which would otherwise wait years for a lock that it holds itself."""

import schemathesis


@schemathesis.hook
def before_call(context, case, kwargs):
    for fields in (case.body, case.query):
        wait = str(fields.get("wait_ms")) if isinstance(fields, dict) else ""
        if wait.isascii() and wait.isdigit() and 5 < int(wait) < 2**63:
            fields["wait_ms"] = type(fields["wait_ms"])(5)
