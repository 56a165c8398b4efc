"""The terms of a formula's text: its responses, its special term, and the covariates, some of them varying."""

import ast
import re
from dataclasses import dataclass

import patsy

Term = list[str]  # the codes of the factors that it multiplies

_ARGUMENTS = {"fpc": {"time", "subject", "period"}, "curve": {"time", "subject"}}
VARYING_ADVICE = "For an effect that changes over time, add a term such as varying(arm)."


@dataclass(frozen=True)
class Terms:
    """A formula's text, taken apart.

    Attributes
    ----------
    arguments : dict
        The code of the special term's `time`, `subject` and `period`, and of the `day` in ``subject/day``.
    covariates : list of Term
        The `varying` ones stand last.
    """

    responses: list[str]
    arguments: dict[str, str]
    covariates: list[Term]
    varying: list[Term]

    @classmethod
    def parse(cls, text: str, special: str) -> "Terms":
        """Split `text`, which must have one `special` term such as ``fpc(time, subject)``."""
        usage = f"Write 'value ~ {special}(time, subject)'" + (
            f", with any covariates added by '+'. {VARYING_ADVICE}"
            if special == "fpc"
            else f" or 'value ~ {special}(time)'."
        )
        try:
            responses, terms = _sides(str(text))
            inside = {term[0]: _inside_varying(term[0]) for term in terms if len(term) == 1}
            varying = [term for found in inside.values() for term in found]
            terms = [term for term in terms if not inside.get(":".join(term))]
            codes = [code for term in (*responses, *terms, *varying) for code in term]
            misplaced = [code for code in codes if _inside_varying(code) or _calls(code, "varying")]
            holding = [term for term in (*terms, *varying) if any(_calls(code, special) for code in term)]
        except (patsy.PatsyError, SyntaxError) as error:
            reason = error.message if isinstance(error, patsy.PatsyError) else error.msg
            raise ValueError(f"The formula {text!r} cannot be parsed: {reason}. {usage}") from None
        if {len(term) for term in responses} != {1} or (special != "fpc" and len(responses) > 1):
            wanted = "a response, or several joined by '+'," if special == "fpc" else "exactly one response"
            raise ValueError(f"The formula {text!r} needs {wanted} before '~'. {usage}")
        if misplaced:
            raise ValueError(
                f"varying() must be a term of its own around covariates, unlike {misplaced[0]!r} here. "
                "Put any interaction inside it, as in varying(arm * sex)."
            )
        is_alone = len(holding) == 1 and len(holding[0]) == 1 and holding[0] not in varying
        arguments = _arguments(holding[0][0], special) if is_alone else {}
        if "time" not in arguments or (special == "fpc" and "subject" not in arguments):
            raise ValueError(
                f"The formula {text!r} needs exactly one {special}(time, subject) term, on its own and "
                f"in no interaction. {usage}"
            )
        # As a term within an interaction is part of it, a term within a varying one varies.
        terms = list({frozenset(term): term for term in (*terms, *varying) if term != holding[0]}.values())
        varying = [term for term in terms if any(set(term) <= set(other) for other in varying)]
        return cls(
            [term[0] for term in responses],
            arguments,
            [t for t in terms if t not in varying] + varying,
            varying,
        )


def _sides(text: str) -> tuple[list[Term], list[Term]]:
    description = patsy.ModelDesc.from_formula(text)
    left, right = (
        [[factor.code for factor in term.factors] for term in terms if term.factors]
        for terms in (description.lhs_termlist, description.rhs_termlist)
    )
    return left, right


def _inside_varying(code: str) -> list[Term]:
    """The terms within ``varying(...)``, which are in patsy's language and not Python's."""
    call = re.fullmatch(r"varying\((.+)\)", code, re.DOTALL)
    return _sides(call[1])[1] if call else []


def _calls(code: str, function: str) -> bool:
    nodes = ast.walk(ast.parse(code, mode="eval"))
    return any(isinstance(n, ast.Call) and getattr(n.func, "id", None) == function for n in nodes)


def _arguments(code: str, function: str) -> dict[str, str]:
    """The code of each argument; empty unless `code` is just a valid call."""
    match ast.parse(code, mode="eval").body:
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords) if name == function:
            given = dict(zip(("time", "subject"), args)) | {str(k.arg): k.value for k in keywords}
            if len(given) == len(args) + len(keywords) and set(given) <= _ARGUMENTS[function]:
                match given.get("subject"):
                    case ast.BinOp(left=ast.BinOp(op=ast.Div()), op=ast.Div()):
                        raise ValueError(
                            f"{code!r} has three levels, and two can be fitted. Put the highest among the "
                            "covariates, or leave out the lowest."
                        )
                    case ast.BinOp(left=subject, op=ast.Div(), right=day) if function == "fpc":
                        given |= {"subject": subject, "day": day}
                return {role: ast.unparse(node) for role, node in given.items()}
    return {}
