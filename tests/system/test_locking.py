"""Every public call that touches a job takes the worker's lock. This reads the source, since a
call that forgets would only fail by chance."""
import re

import pytest
from harness import SOURCE

pytestmark = [pytest.mark.quick, pytest.mark.unsanitized]

NEEDS_NO_LOCK = {
    "it has no job": "wu_version wu_error",
    "no other thread has the job yet": "wu_join wu_join_with",
    "it reads only what never changes": """fresh_path_open wu_cm_group_path wu_cm_port
        wu_group_info wu_group_max_size wu_parent_rank wu_rank wu_region_key wu_region_memory
        wu_size""",
    "it must be safe in a signal handler": "wu_wake",
}
EXEMPT = {name for names in NEEDS_NO_LOCK.values() for name in names.split()}
INNER_CALLS = {"fresh_path_open", "job_peer_failure"}  # of api/fresh_path.h
TAKES_LOCK = re.compile(
    r"\b(LOCK_JOB|LOCK_AND_CHECK_JOB|LOCK_JOB_FROM_MODULE|LOCK_CLIENT|worker_lock(_quickly)?"
    r"|lock_for_fast_path)\(")


def function_bodies(text: str) -> dict[str, str]:
    return dict(re.findall(r"^\w[^\n;(]*?(\w+)\([^{;]*\)\n\{\n(.*?)^\}", text, re.M | re.S))


def takes_lock(name: str, bodies: dict[str, str]) -> bool:
    """It does so before it follows a pointer to the job, or it only hands over to one that does."""
    body = bodies.get(name, "")
    if found := TAKES_LOCK.search(body):
        return not re.search(r"\bjob->(?!runtime->epoch\b)", body[:found.start()])
    callee = re.fullmatch(r"\s*return (\w+)\(((?!->)[^;])*\);\s*", body)
    return callee is not None and takes_lock(callee[1], bodies)


def unlocked(text: str) -> set[str]:
    bodies = function_bodies(text)
    return {name for name in bodies if (name.startswith("wu_") or name in INNER_CALLS)
            and not takes_lock(name, bodies)}


def test_every_public_call_takes_the_lock() -> None:
    files = [*SOURCE.glob("src/api/*.c"), *SOURCE.glob("providers/*/api/*.c")]
    texts = [file.read_text() for file in files]
    headers = "".join(file.read_text() for file in SOURCE.glob("include/wireup/*.h"))
    declared = set(re.findall(r"^\w[^\n;(]*\b(wu_\w+)\(", headers, re.M))
    assert "wu_send" in declared
    assert declared - {name for text in texts for name in function_bodies(text)} == set()
    assert {name for text in texts for name in unlocked(text)} - EXEMPT == set()


@pytest.mark.parametrize("body", [
    "return job->size;", "job->size++;\n    LOCK_JOB(job);", "return helper(job);",
    "return locked(job->runtime);"])
def test_a_call_that_forgets_is_found(body: str) -> None:
    assert unlocked("static int helper(wu_job *job)\n{\n    return 0;\n}\n"
                    "static int locked(wu_job *job)\n{\n    LOCK_JOB(job);\n}\n"
                    "int wu_good(wu_job *job)\n{\n    return locked(job);\n}\n"
                    f"int wu_new(wu_job *job)\n{{\n    {body}\n}}\n") == {"wu_new"}
