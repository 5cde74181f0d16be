// Known objects, a retain cycle, tasks and actors. mirror.c prints `ready` once all are at rest.

@_silgen_name("note_task") func noteTask(_ task: UnsafeRawPointer)
@_silgen_name("noted_tasks") func notedTasks() -> Int
@_silgen_name("settle") func settle()
@_silgen_name("report_and_wait") func reportAndWait()
@_silgen_name("block_thread") func blockThread()

protocol Named {}
struct Point: Named { var x = 0, y = 0 }
final class Animal: Named { var legs = 4 }
final class Cage<T> {
  var inside: T
  init(_ inside: T) { self.inside = inside }
}
enum Outer<A> {
  final class Inner<B> {}
}
extension Array {
  final class Extra {}
}
private final class Secret {}
final class Owner { var pet: Pet? }
final class Pet { var owner: Owner? }
final class Watcher { weak var watched: Animal? }

actor Idle {}
actor Busy {
  func hog() {
    note()
    blockThread()
  }
  func visit() {}
}

func note() {
  withUnsafeCurrentTask { noteTask(unsafeBitCast($0!, to: UnsafeRawPointer.self)) }
}

@inline(never) func rest() async {
  note()
  try? await Task.sleep(nanoseconds: 3_600_000_000_000)
}

@inline(never) func leaf() async { await rest() }

@inline(never) func branch() async {
  note()
  await withTaskGroup(of: Void.self) { group in
    for _ in 0..<3 { group.addTask { await leaf() } }
  }
}

@inline(never) func trunk() async {
  note()
  async let child: Void = branch()
  await child
}

@inline(never) func plantCycle() {
  let owner = Owner()
  owner.pet = Pet()
  owner.pet!.owner = owner
}

func waitForTasks(_ count: Int) {
  while notedTasks() < count { settle() }
}

let animals = (0..<1000).map { _ in Animal() }
let points = [Point](repeating: Point(), count: 777)
let others: [AnyObject] = [
  Cage(1), Cage(["a": Point()]), Cage((1, "a")), Cage<Named?>(nil), Cage({ (_: Int) in true }),
  Outer<Int>.Inner<String>(), Array<Int>.Extra(), Secret(),
]
let conforming = ([Point(), Animal(), 1] as [Any]).filter { $0 is Named }
let watcher = Watcher()
watcher.watched = animals[0]
watcher.watched = nil
for _ in 0..<5 { plantCycle() }

let (idle, busy) = (Idle(), Busy())
Task.detached { await trunk() }
waitForTasks(5)
extension Busy {
  nonisolated func queueVisitor() {
    Task { @Sendable in
      note()
      await self.visit()
    }
  }
}
Task.detached { await busy.hog() }
waitForTasks(6)
busy.queueVisitor()
busy.queueVisitor()
waitForTasks(8)
settle()
reportAndWait()
