"""Reads the declarations of the public header."""
import re

from command import ROOT

HEADER = ROOT / "include/tracedec.h"
VERSION_SCRIPT = ROOT / "libtracedec.map"


def without_comments(text):
    return re.sub(r"/\*.*?\*/", " ", text, flags=re.DOTALL)


def tidy(code):
    """C with one space between words, and none elsewhere."""
    return re.sub(r" ?([^\w ]) ?", r"\1", " ".join(without_comments(code).split()))


def declarations(text):
    """Each declaration at the top level, tidied, without its semicolon or its body."""
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", without_comments(text), flags=re.DOTALL)
    text = re.sub(r"^#(.*\\\n)*.*", "", text, flags=re.MULTILINE)
    text = re.sub(r"\)\s*\{.*?^\}", ");", text, flags=re.DOTALL | re.MULTILINE)
    return [tidy(found) for found in re.findall(r"((?:[^;{]|\{[^}]*\})+);", text)]


def functions(text):
    """{name: prototype}"""
    return {re.search(r"(\w+)\(", found)[1]: found for found in declarations(text)
            if found.endswith(")") and not found.startswith("typedef")}


def exported(text):
    """The same without those that the header itself defines."""
    return {name: found for name, found in functions(text).items()
            if not found.startswith("static")}


def versions(script):
    """{function: version} of a version script."""
    return {name: version
            for version, body in re.findall(r"([\w.]+)\s*\{(.*?)\}", without_comments(script), re.S)
            for name in re.findall(r"(\S+);", body.split("local:")[0])}
