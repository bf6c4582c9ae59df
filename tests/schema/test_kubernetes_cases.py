"""Our answers against those that Kubernetes' own libraries gave."""

import pytest
from pydantic import TypeAdapter, ValidationError

from registry.schema import names
from registry.schema.quantities import format_quantity, parse_quantity
from registry.schema.selectors import LabelSelector, matches, requirements_of
from registry.schema.taints import Taint, Toleration
from tests.cases import load_cases

SELECTOR = TypeAdapter(LabelSelector)
NAME_RULES = {
    "dnsLabel": names.is_dns_label,
    "dnsSubdomain": names.is_dns_subdomain,
    "labelKey": names.is_label_key,
    "labelValue": names.is_label_value,
}


@pytest.mark.parametrize("case", load_cases("selectors") + load_cases("structured_selectors"))
def test_selector(case):
    if not case["valid"]:
        with pytest.raises(ValidationError):
            SELECTOR.validate_python(case["selector"])
        return
    requirements = requirements_of(SELECTOR.validate_python(case["selector"]))
    assert [matches(requirements, each["labels"]) for each in case["cases"]] == [
        each["matches"] for each in case["cases"]
    ]


@pytest.mark.parametrize("case", load_cases("names"))
def test_name(case):
    assert NAME_RULES[case["kind"]](case["text"]) == case["valid"]


@pytest.mark.parametrize("case", load_cases("quantities"))
def test_quantity(case):
    if not case["valid"]:
        with pytest.raises(ValueError, match="not a quantity"):
            parse_quantity(case["text"])
        return
    milli = parse_quantity(case["text"])
    assert milli == int(case["milli"])
    assert parse_quantity(format_quantity(milli, "memory")) == milli


@pytest.mark.parametrize("case", load_cases("tolerations"))
def test_toleration(case):
    toleration = Toleration.model_validate(case["toleration"])
    assert toleration.tolerates(Taint.model_validate(case["taint"])) == case["tolerates"]
