"""Runs a kernel function's statements at compile time. Those that depend on run-time values become IR."""

import ast
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from cubejit.errors import CompileError, Unsupported
from cubejit.frontend.carrying import Carried, NotCarried
from cubejit.frontend.diagnosis import cause_of
from cubejit.frontend.joins import Join, Names, Reshaped, Watched, branch, close_result
from cubejit.frontend.logic import is_run_time
from cubejit.frontend.ranges import Range
from cubejit.frontend.rewriting import Role
from cubejit.frontend.scope import Scope
from cubejit.frontend.syntax import (
    ITEM,
    assigned_names,
    code_of,
    definition_of,
    has_early_exit,
    mentioned_names,
    refusal,
    returns_early,
)
from cubejit.ir.builder import builder
from cubejit.ir.nodes import Block, Loop
from cubejit.ir.values import ComptimeNeeded, Value, known_integer
from cubejit.ops.arithmetic import next_count
from cubejit.ops.casts import cast, select

_COUNTER = "__counter__"
_MOST_UNROLLED = 256  # rounds of a `range` that is unrolled without being asked


def inline(function: Callable, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Appends the function's body to the kernel being compiled, and returns its result."""
    kernel, frame = builder(), _Frame(function, args, kwargs)
    result = frame.run()
    kernel.calls = frame.callers
    return result


class _Located(CompileError):
    """An error on its way out, which gains a line in each function that it leaves."""

    frame: Any = None  # that added the last line
    needed: tuple[Value, ...] = ()  # the values that would have had to be comptime


class _Exits(NamedTuple):
    names: list[str]  # that the loop assigns
    on_break: Join
    on_continue: Join


class _Frame:
    """One call. Each method that runs statements returns whether control can reach their end."""

    def __init__(self, function: Callable, args: tuple, kwargs: dict[str, Any]) -> None:
        self.callers, self.definition = builder().calls, definition_of(function)
        arguments = self.definition.signature.bind(*args, **kwargs)
        arguments.apply_defaults()
        self.scope = Scope(function, self.definition.local_names, arguments.arguments)
        node = self.definition.node
        self.on_return = Join(self.watch(node) if returns_early(node) else Watched(None))
        self.loops: list[_Exits] = []

    def run(self) -> Any:
        body = self.definition.node.body
        if self.run_all(body):
            self.on_return.arrive({"result": None})
        try:
            return close_result(self.on_return)
        except TypeError as error:
            raise self.located(error, body[-1]) from None

    def run_all(self, statements: list[ast.stmt]) -> bool:
        for statement in statements:
            builder().calls = (*self.callers, (self.definition, statement.lineno))
            try:
                if not self.run_one(statement):
                    return False
            except Unsupported:
                raise
            except Exception as error:
                raise self.located(error, statement) from None
        return True

    def located(self, error: Exception, statement: ast.stmt) -> CompileError:
        """Like a traceback: the calls that led there, the statement, then the cause."""
        if isinstance(error, _Located) and error.frame is self:
            return error
        cause = cause_of(error, self.definition, self.scope)
        located = _Located(f"{self.definition.place(statement.lineno)}\n{cause}")
        located.frame = self
        located.needed = (error.value,) if isinstance(error, ComptimeNeeded) else getattr(error, "needed", ())
        return located

    def evaluate(self, node: ast.expr | ast.stmt, role: Role = Role.VALUE) -> Any:
        return eval(code_of(node, self.definition.path, role), self.scope)

    def run_one(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign() | ast.AugAssign() | ast.AnnAssign() | ast.Expr() | ast.Pass():
                self.evaluate(statement)
                return True
            case ast.Assert():
                return self.run_assert(statement)
            case ast.If():
                return self.run_if(statement)
            case ast.For(orelse=[]):
                items = self.evaluate(statement.iter, Role.LOOP)
                return self.run_range(statement, items) if type(items) is Range else self.run_unrolled(statement, items)
            case ast.While(orelse=[]):
                carried = self.carry(statement, {})
                return self.run_loop(statement, carried, lambda: self.evaluate(statement.test, Role.CONDITION), dict)
            case ast.Return():
                self.on_return.arrive({"result": self.evaluate(statement.value) if statement.value else None})
            case ast.Break():
                self.loops[-1].on_break.arrive(self.capture(self.loops[-1].names))
            case ast.Continue():
                self.loops[-1].on_continue.arrive(self.capture(self.loops[-1].names))
            case ast.Raise():
                if builder().block is not builder().body:
                    raise SyntaxError("`raise` runs at compile time, so it cannot be in a run-time branch or loop")
                self.evaluate(statement, Role.MESSAGE)
            case _:
                raise SyntaxError(refusal(statement))
        return False

    def run_assert(self, statement: ast.Assert) -> bool:
        condition = self.evaluate(statement.test, Role.CONDITION)
        if is_run_time(condition):
            raise ComptimeNeeded(condition, "`assert` runs at compile time; check it before the launch")
        if not condition:
            raise AssertionError(self.evaluate(statement.msg, Role.MESSAGE) if statement.msg else "it does not hold")
        return True

    def run_if(self, statement: ast.If) -> bool:
        condition = self.evaluate(statement.test, Role.CONDITION)
        if not is_run_time(condition):
            return self.run_all(statement.body if condition else statement.orelse)
        names, watched = list(assigned_names(statement)[0]), self.watch(statement)
        before, arms, join = self.capture(names), branch(condition), Join(watched)
        for block, body in (arms.then, statement.body), (arms.otherwise, statement.orelse):
            self.restore(names, before)
            watched.restore()
            with builder().inside(block):
                if self.run_all(body):
                    join.arrive(self.capture(names), falls_through=True)
        return self.resume(names, join)

    def run_unrolled(self, statement: ast.For, items: Iterable[Any]) -> bool:
        if not has_early_exit(statement):
            reachable = all(self.bind(statement, item) and self.run_all(statement.body) for item in items)
        else:
            names = list(assigned_names(statement)[0])
            on_break = Join(Watched.behind(items, self.held(*statement.body)))
            if all(self.bind(statement, item) and self.run_round(statement, names, on_break) for item in items):
                on_break.arrive(self.capture(names))
            reachable = self.resume(names, on_break)
        self.forget_target(statement)
        return reachable

    def run_range(self, statement: ast.For, bounds: Range) -> bool:
        """A run-time loop, unless its bounds are comptime and an earlier trace found that its body needs them so."""
        kernel, site, rounds = builder(), self.site(), bounds.comptime()
        can_unroll = rounds is not None and not rounds[_MOST_UNROLLED:]
        if rounds is not None and can_unroll and site in kernel.lessons.unrolled:
            return self.run_unrolled(statement, rounds)
        type = bounds.counter_type()
        start, stop = cast(bounds.start, type), cast(bounds.stop, type)
        step = known_integer(bounds.step) or cast(bounds.step, type)
        self.forget_target(statement)
        carried = self.carry(statement, {_COUNTER: start})
        counter = carried.names[_COUNTER]
        if bounds.is_never_negative():
            kernel.never_negative.add(counter.name)
        try:
            reachable = self.run_loop(
                statement,
                carried,
                lambda: select(step > 0, counter < stop, counter > stop),
                lambda: {_COUNTER: next_count(counter, step)},
            )
        except (Reshaped, NotCarried):
            if can_unroll:
                kernel.lessons.unroll(site)
            raise
        except _Located as error:
            if error.needed and carried.has_any_of(kernel.sources(*error.needed)):
                if can_unroll:
                    kernel.lessons.unroll(site)
                    error.needed = ()
                else:  # an outer loop may be what keeps the bounds unknown
                    error.needed += tuple(bound for bound in bounds.bounds if isinstance(bound, Value))
            raise
        self.forget_target(statement)
        return reachable

    def carry(self, statement: ast.For | ast.While, own: Names) -> Carried:
        """`own` is what the loop carries besides the function's names."""
        bound, with_items_assigned = assigned_names(statement)
        lists = (self.scope.get(name) for name in with_items_assigned if name not in bound)
        others = (self.scope.get(name) for name in mentioned_names(statement) if name not in bound)
        return Carried(self.site(), self.capture(bound) | own, lists, others)

    def run_loop(
        self, statement: ast.For | ast.While, carried: Carried, goes_on: Callable[[], Any], advance: Callable[[], Names]
    ) -> bool:
        kernel, names, on_break = builder(), list(assigned_names(statement)[0]), Join(carried.watched)
        self.restore(names, carried.names)
        kernel.block.statements.append(loop := Loop(Block(kernel.block)))
        with kernel.inside(loop.body):
            condition = goes_on()
            if is_run_time(condition):
                with kernel.inside(branch(condition).otherwise):
                    on_break.arrive(self.capture(names))
            elif not condition:
                on_break.arrive(self.capture(names))
            if is_run_time(condition) or condition:
                if isinstance(statement, ast.For):
                    self.bind(statement, carried.names[_COUNTER])
                if self.run_round(statement, names, on_break):
                    carried.hand_on(self.capture(names) | advance())
        reachable = self.resume(names, on_break)
        for name in set(names) - carried.names.keys() - self.scope.keys():
            self.scope.lost[name] = "it is first assigned inside a loop; give it a value beforehand"
        return reachable

    def run_round(self, statement: ast.For | ast.While, names: list[str], on_break: Join) -> bool:
        self.loops.append(exits := _Exits(names, on_break, Join(on_break.watched)))
        if self.run_all(statement.body):
            exits.on_continue.arrive(self.capture(names))
        self.loops.pop()
        return self.resume(names, exits.on_continue)

    def bind(self, statement: ast.For, item: Any) -> bool:
        self.scope[ITEM] = item
        self.evaluate(statement.target)
        return True

    def forget_target(self, statement: ast.For) -> None:
        for name in assigned_names(statement.target)[0]:
            self.scope.pop(name, None)
            self.scope.lost[name] = "a loop's variable ends with the loop; assign it to another name inside"

    def site(self) -> Hashable:
        """The present statement, as the next trace will know it."""
        return tuple((definition.path, line) for definition, line in builder().calls)

    def held(self, *nodes: ast.AST) -> list[Any]:
        """What the names in this code hold now."""
        return [self.scope.get(name) for node in nodes for name in mentioned_names(node)]

    def watch(self, node: ast.AST) -> Watched:
        return Watched(self.held(node))

    def capture(self, names: Iterable[str]) -> Names:
        return {name: self.scope[name] for name in names if name in self.scope}

    def restore(self, names: list[str], held: Names) -> None:
        for name in names:
            if name in held:
                self.scope[name] = held[name]
            else:
                self.scope.pop(name, None)

    def resume(self, names: list[str], join: Join) -> bool:
        merged = join.close()
        self.restore(names, merged or {})
        self.scope.lost |= join.lost
        return merged is not None
