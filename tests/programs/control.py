"""Steps with effects or regions: loops, branches, globals and assertions."""

from programs.builder import need, step
from programs.values import is_open

MAX_DEPTH = 2


def some_steps(builder, start, model):
    """Works on from `start`, and gives a value of the model's type."""
    builder.values.append(start)
    for _ in range(builder.pick(0, 1, 1, 2, 3)):
        builder.take_step()
    exact = [value for value in builder.values if not value.is_rounded]
    return builder.fit(exact[-1], model)


def companions(builder, x):
    """`x` and up to two more values, which may be `x` again."""
    exact = [value for value in builder.values if not value.is_rounded]
    return [x, *(builder.pick(x, *exact) for _ in range(builder.pick(0, 1, 1, 2)))]


def any_of(builder, results):
    """Gives one result. The others stay within reach of later steps."""
    builder.random.shuffle(results)
    builder.values += results[1:]
    return results[0]


@step(4)
def loop(builder, x):
    need(builder.depth < MAX_DEPTH)
    trips = builder.given(builder.pick(0, 1, 2, 3, 5), "i32")
    initial = [builder.constant(0, "i32"), *companions(builder, x)]
    types = [(value.shape, value.kind) for value in initial]

    def body(counter, *carried):
        builder.values += [counter, *carried]
        # A value often goes to another's place, so buffers swap and are shared.
        results = [some_steps(builder, builder.pick(own, *carried), own) for own in carried]
        return [builder.op("add", [counter, builder.constant(1, "i32")]), *results]

    regions = [
        builder.region(types, lambda counter, *_: [builder.compare("LT", counter, trips)]),
        builder.region(types, body),
    ]
    return any_of(builder, builder.many("while", initial, initial, regions=regions)[1:])


@step(3)
def branch(builder, x):
    need(builder.depth < MAX_DEPTH)
    models, count = companions(builder, x), builder.pick(2, 2, 1, 3)
    regions = [
        builder.region([], lambda: [some_steps(builder, model, model) for model in models])
        for _ in range(count)
    ]
    if count == 2:
        name, choice = "if", builder.operand((), "i1")
    else:
        name, choice = "case", builder.given(builder.random.randint(-1, count), "i32")
    return any_of(builder, builder.many(name, [choice], models, regions=regions))


@step(1)
def exchange_with_a_global(builder, x):
    """A loaded value must stay as it was when the global is then overwritten."""
    need(not is_open(*x.shape))
    name = f"@{builder.name}_{builder.serial}"
    builder.globals.append(f"util.global private mutable {name} : {x.type}")
    loaded = []
    for value in (x, builder.operand(tuple(x.shape), x.kind)):
        builder.lines.append(f"util.global.store {builder.fit(value, x)}, {name} : {x.type}")
        loaded.append(builder.value(x.shape, x.kind))
        builder.lines.append(f"{loaded[-1]} = util.global.load {name} : {x.type}")
    return any_of(builder, loaded)


@step(1, takes_rounded=True)
def assertion_that_holds(builder, x):
    holds, flag = builder.given(True, "i1"), f"%flag{builder.serial}"
    builder.lines.append(f"{flag} = tensor.extract {holds}[] : {holds.type}")
    builder.lines.append(f'cf.assert {flag}, "this always holds"')
    return x
