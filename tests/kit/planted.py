"""Check what a test has registered. Its owner is the module that defines it."""

from opdock.testing import check


def results(owner, **options):
    report = check(owner, **{"suite": False, **options})
    return report, {result.kind: result for result in report.results}


def only_failure(owner, **options):
    report, _ = results(owner, **options)
    (failure,) = [result for result in report.results if result.status == "failed"]
    assert report.verdict == "failed"
    assert failure.detail.splitlines()[0] in str(report)
    return failure
