"""Pod files: a `v1` Pod, or only its `metadata` and `spec`."""

from __future__ import annotations

import re
from typing import Any

from tfrun.config.text_files import shown
from tfrun.config.values import TRUTHS, did_you_mean
from tfrun.config.yaml_text import Map, Scalar, is_null, read_documents
from tfrun.core.errors import BadInput

_TOP_KEYS = ("apiVersion", "kind", "metadata", "spec")
_NAMED_LISTS = ("containers", "initContainers", "volumes", "env", "volumeMounts")
_OTHER_LISTS = ("ports", "tolerations", "envFrom", "imagePullSecrets")
_MAPPINGS = ("resources", "persistentVolumeClaim", "securityContext", "affinity", "nodeAffinity", "podAffinity")
_TEXT_MAPPINGS = ("labels", "annotations", "nodeSelector", "limits", "requests")
_WITH_ANY_KEYS = ("matchLabels", "volumeAttributes", "options")
# The API wants text at and below these keys, so `8080` and `on` stay as typed there.
_TEXT_KEYS = ("labels", "annotations", "nodeSelector", "matchLabels", "command", "args", "value", "values", "name")


def read_pod_file(path: str) -> dict[str, Any]:
    """Return `metadata` and `spec` as the API takes them. A key with no value is None."""
    where, documents = shown(path), read_documents(path)
    if len(documents) != 1 or not isinstance(documents[0], Map):
        raise BadInput(f"{where}: expected one Pod, such as `spec: {{runtimeClassName: nvidia}}`.")
    pod = documents[0]
    problems = []
    for key, value in pod.items():
        place = f"{where}:{getattr(key, 'line', 1)}: {key}"
        if key not in _TOP_KEYS:
            problems.append(f"{place}: a Pod has no such key. {did_you_mean(key, _TOP_KEYS, 'Put it under `spec:`.')}")
        elif key == "kind" and value != "Pod":
            problems.append(f"{place}: this is not a Pod. Keep only the pod's own `metadata` and `spec`.")
        elif key in ("metadata", "spec") and not isinstance(value, Map) and not is_null(value):
            problems.append(f"{place}: expected a mapping. Check the indentation.")
    problems += _misshapen(pod, where)
    if problems:
        raise BadInput(*problems)
    return {key: typed(pod.get(key, Map())) or {} for key in ("metadata", "spec")}


def typed(value: Any, as_text: bool = False) -> Any:
    """Give plain scalars the types that kubectl would."""
    if isinstance(value, Map):
        return {str(key): typed(item, as_text or key in _TEXT_KEYS) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item, as_text) for item in value]
    if is_null(value):
        return None
    if not as_text and isinstance(value, Scalar) and not value.quoted:
        if value.lower() in TRUTHS:
            return TRUTHS[value.lower()]
        if re.fullmatch(r"0o?[0-7]{1,18}", value):  # file modes
            return int(value.replace("o", ""), 8)
        if re.fullmatch(r"-?[0-9]{1,18}", value):
            return int(value)
    return str(value)


def _misshapen(value: Any, where: str) -> list[str]:
    if isinstance(value, list):
        return [problem for item in value for problem in _misshapen(item, where)]
    if not isinstance(value, Map):
        return []
    problems = []
    for key, item in value.items():
        place = f"{where}:{getattr(key, 'line', 1)}: {key}"
        if is_null(item):
            continue
        is_list = isinstance(item, list) and all(isinstance(each, Map) for each in item)
        if key in _NAMED_LISTS and not (is_list and (key == "containers" or all("name" in each for each in item))):
            problems.append(f"{place}: expected a list, each item of which starts with `- name:`.")
        elif key in _OTHER_LISTS and not is_list:
            problems.append(f"{place}: expected a list, each item of which starts with `- key: value`.")
        elif key in (*_MAPPINGS, *_TEXT_MAPPINGS) and not isinstance(item, Map):
            problems.append(f"{place}: expected `key: value` lines.")
        elif key not in (*_TEXT_MAPPINGS, *_WITH_ANY_KEYS):
            problems += _misshapen(item, where)
    return problems
