"""Seeded StableHLO, TOSA and Linalg programs with calls, loops, branches and side effects."""

import random
from itertools import count

MATRIX = "tensor<1x4x4xf32>"
_INDEX, _FLAG = "tensor<i32>", "tensor<i1>"
_UNARY, _BINARY = f"({MATRIX}) -> {MATRIX}", f"({MATRIX}, {MATRIX}) -> {MATRIX}"


class Generator:
    """Each `build_` method appends ops to `lines`, and returns its result. `pool` has the values in scope."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.lines, self._functions, self._ids = [], [], count()

    def create_name(self):
        return f"%v{next(self._ids)}"

    def emit(self, text):
        self.lines.append(f"{(name := self.create_name())} = {text}")
        return name

    def format_weights(self):
        rows = [[round(self.rng.uniform(-1, 1), 2) for _ in range(4)] for _ in range(4)]
        return f"dense<{[rows]}> : {MATRIX}"

    def build_steps(self, pool, depth, step_count):
        pool = list(pool)
        for _ in range(step_count):
            builders = [self.build_matmul, self.build_sum, self.build_activation, self.build_update]
            builders += [self.build_loop, self.build_branch, self.build_call] if depth else []
            pool.append(self.rng.choice(builders)(pool[-1], pool, depth - 1))
        return pool[-1]

    def build_update(self, value, pool, depth):
        """Exchanges `value` with a global variable, so the result depends on the order of these ops."""
        previous = self.emit(f'"util.global.load"() <{{global = @state}}> : () -> {MATRIX}')
        self.lines.append(f'"util.global.store"({self.rng.choice(pool)}) <{{global = @state}}> : ({MATRIX}) -> ()')
        return self.build_sum(value, [previous], depth)

    def build_call(self, value, pool, depth):
        symbol = self.build_function(f"callee{next(self._ids)}", "private", depth, 2)
        for _ in range(self.rng.randint(1, 2)):
            value = self.emit(f"func.call @{symbol}({value}, {self.rng.choice(pool)}) : {_BINARY}")
        return value

    def build_function(self, symbol, visibility, depth, step_count):
        outer, self.lines = self.lines, []
        arguments = self.create_name(), self.create_name()
        result = self.build_steps(arguments, depth, step_count)
        parameters = ", ".join(f"{name}: {MATRIX}" for name in arguments)
        header = f"func.func {visibility} @{symbol}({parameters}) -> {MATRIX} {{"
        self._functions += [header, *self.lines, f"return {result} : {MATRIX}", "}"]
        self.lines = outer
        return symbol

    def build_module(self, function_count, step_count):
        for index in range(function_count):
            self.build_function(f"main{index}", "public", 2, step_count)
        state = f'sym_name = "state", sym_visibility = "private", type = {MATRIX}, is_mutable'
        variable = f'"util.global"() <{{{state}, initial_value = {self.format_weights()}}}> : () -> ()'
        return "\n".join([variable, *self._functions])


class StableHloGenerator(Generator):
    def build_matmul(self, value, pool, depth):
        weights = self.emit(f"stablehlo.constant {self.format_weights()}")
        dimensions = "batching_dims = [0] x [0], contracting_dims = [2] x [1]"
        return self.emit(f"stablehlo.dot_general {value}, {weights}, {dimensions} : {_BINARY}")

    def build_sum(self, value, pool, depth):
        return self.emit(
            f"stablehlo.{self.rng.choice(('add', 'subtract'))} {value}, {self.rng.choice(pool)} : {MATRIX}"
        )

    def build_activation(self, value, pool, depth):
        return self.emit(f"stablehlo.tanh {value} : {MATRIX}")

    def build_loop(self, value, pool, depth):
        start, one, limit = (
            self.emit(f"stablehlo.constant dense<{n}> : {_INDEX}") for n in (0, 1, self.rng.randint(2, 4))
        )
        loop, index, state, invariant = (self.create_name() for _ in range(4))
        variables = f"{index} = {start}, {state} = {value}, {invariant} = {self.rng.choice(pool)}"
        types = f"{_INDEX}, {MATRIX}, {MATRIX}"
        self.lines.append(f"{loop}:3 = stablehlo.while({variables}) : {types} cond {{")
        flag = self.emit(f"stablehlo.compare LT, {index}, {limit} : ({_INDEX}, {_INDEX}) -> {_FLAG}")
        self.lines.append(f"stablehlo.return {flag} : {_FLAG}\n}} do {{")
        result = self.build_steps([*pool, invariant, state], depth, 2)
        successor = self.emit(f"stablehlo.add {index}, {one} : {_INDEX}")
        self.lines.append(f"stablehlo.return {successor}, {result}, {invariant} : {types}\n}}")
        return f"{loop}#1"

    def build_branch(self, value, pool, depth):
        corner = self.emit(f"stablehlo.slice {pool[0]} [0:1, 0:1, 0:1] : ({MATRIX}) -> tensor<1x1x1xf32>")
        scalar = self.emit(f"stablehlo.reshape {corner} : (tensor<1x1x1xf32>) -> tensor<f32>")
        zero = self.emit("stablehlo.constant dense<0.0> : tensor<f32>")
        flag = self.emit(f"stablehlo.compare GT, {scalar}, {zero} : (tensor<f32>, tensor<f32>) -> {_FLAG}")
        result = self.emit(f'"stablehlo.if"({flag}) ({{')
        for suffix in ("}, {", f"}}) : ({_FLAG}) -> {MATRIX}"):
            self.lines.append(f"stablehlo.return {self.build_steps(pool, depth, 1)} : {MATRIX}\n{suffix}")
        return result


class LinalgGenerator(Generator):
    def _emit_destination(self):
        return self.emit(f"tensor.empty() : {MATRIX}")

    def build_matmul(self, value, pool, depth):
        weights, zero = self.emit(f"arith.constant {self.format_weights()}"), self.emit("arith.constant 0.0 : f32")
        zeros = self.emit(f"linalg.fill ins({zero} : f32) outs({self._emit_destination()} : {MATRIX}) -> {MATRIX}")
        operands = f"ins({value}, {weights} : {MATRIX}, {MATRIX}) outs({zeros} : {MATRIX})"
        return self.emit(f"linalg.batch_matmul {operands} -> {MATRIX}")

    def _emit_generic(self, inputs, formula):
        """`formula` captures the constant %scale."""
        scale, maps = self.emit("arith.constant 0.5 : f32"), ["affine_map<(b, i, j) -> (b, i, j)>"] * 3
        traits = f'indexing_maps = [{", ".join(maps)}], iterator_types = ["parallel", "parallel", "parallel"]'
        operands = f"ins({', '.join(inputs)} : {MATRIX}, {MATRIX}) outs({self._emit_destination()} : {MATRIX})"
        body = f"^bb0(%a: f32, %b: f32, %out: f32):\n%c = {formula} : f32\n%d = arith.mulf %c, {scale} : f32"
        return self.emit(f"linalg.generic {{{traits}}} {operands} {{\n{body}\nlinalg.yield %d : f32\n}} -> {MATRIX}")

    def build_sum(self, value, pool, depth):
        return self._emit_generic([value, self.rng.choice(pool)], "arith.addf %a, %b")

    def build_activation(self, value, pool, depth):
        return self._emit_generic([value, value], "math.tanh %a")

    def build_loop(self, value, pool, depth):
        start, step, limit = (self.emit(f"arith.constant {n} : index") for n in (0, 1, self.rng.randint(2, 4)))
        index, state = self.create_name(), self.create_name()
        loop = self.emit(
            f"scf.for {index} = {start} to {limit} step {step} iter_args({state} = {value}) -> {MATRIX} {{"
        )
        self.lines.append(f"scf.yield {self.build_steps([*pool, state], depth, 2)} : {MATRIX}\n}}")
        return loop

    def build_branch(self, value, pool, depth):
        index, zero = self.emit("arith.constant 0 : index"), self.emit("arith.constant 0.0 : f32")
        corner = self.emit(f"tensor.extract {pool[0]}[{index}, {index}, {index}] : {MATRIX}")
        result = self.emit(f"scf.if {self.emit(f'arith.cmpf ogt, {corner}, {zero} : f32')} -> {MATRIX} {{")
        for suffix in ("} else {", "}"):
            self.lines.append(f"scf.yield {self.build_steps(pool, depth, 1)} : {MATRIX}\n{suffix}")
        return result


class TosaGenerator(LinalgGenerator):
    """Its branches and outer loops are those of `scf`."""

    def _emit_constant(self, attribute):
        return self.emit(f'"tosa.const"() <{{values = {attribute}}}> : () -> {attribute.rpartition(" : ")[2]}')

    def build_matmul(self, value, pool, depth):
        weights, zero = self._emit_constant(self.format_weights()), self._emit_constant("dense<0.0> : tensor<1xf32>")
        types = f"({MATRIX}, {MATRIX}, tensor<1xf32>, tensor<1xf32>) -> {MATRIX}"
        return self.emit(f'"tosa.matmul"({value}, {weights}, {zero}, {zero}) : {types}')

    def build_sum(self, value, pool, depth):
        return self.emit(f"tosa.{self.rng.choice(('add', 'sub'))} {value}, {self.rng.choice(pool)} : {_BINARY}")

    def _emit_reshape(self, value, source, shape):
        attribute = f"values = dense<{list(shape)}> : tensor<{len(shape)}xindex>"
        sizes = self.emit(f"tosa.const_shape {{{attribute}}} : () -> !tosa.shape<{len(shape)}>")
        result = f"tensor<{'x'.join(map(str, shape))}xf32>"
        return self.emit(f"tosa.reshape {value}, {sizes} : ({source}, !tosa.shape<{len(shape)}>) -> {result}")

    def build_activation(self, value, pool, depth):
        flat = self.emit(f"tosa.tanh {self._emit_reshape(value, MATRIX, [16])} : (tensor<16xf32>) -> tensor<16xf32>")
        return self._emit_reshape(flat, "tensor<16xf32>", [1, 4, 4])

    def build_loop(self, value, pool, depth):
        if depth:  # MLIR's tosa-to-scf cannot convert nested loops.
            return super().build_loop(value, pool, depth)
        start, one, limit = (self._emit_constant(f"dense<{n}> : {_INDEX}") for n in (0, 1, self.rng.randint(2, 4)))
        loop, index, state = (self.create_name() for _ in range(3))
        types, header = f"{_INDEX}, {MATRIX}", f"^bb0({index}: {_INDEX}, {state}: {MATRIX}):"
        self.lines.append(f'{loop}:2 = "tosa.while_loop"({start}, {value}) ({{\n{header}')
        flag = self.emit(f"tosa.greater {limit}, {index} : ({_INDEX}, {_INDEX}) -> {_FLAG}")
        self.lines.append(f"tosa.yield {flag} : {_FLAG}\n}}, {{\n{header}")
        result = self.build_steps([*pool, state], depth, 2)
        successor = self.emit(f"tosa.add {index}, {one} : ({_INDEX}, {_INDEX}) -> {_INDEX}")
        self.lines.append(f"tosa.yield {successor}, {result} : {types}\n}}) : ({types}) -> ({types})")
        return f"{loop}#1"


GENERATORS = {"stablehlo": StableHloGenerator, "tosa": TosaGenerator, "linalg": LinalgGenerator}
