// Prints its own stack as the runtime names it, one frame a line: the distance of the call from
// main.anchor, whether it is inlined, the function, and FILE:LINE. It imports little, to build fast.
package main

import (
	"runtime"
	"unsafe"
)

type counter struct{ calls int }

func anchor() {}

//go:noinline
func report() {
	pcs := make([]uintptr, 32)
	frames := runtime.CallersFrames(pcs[:runtime.Callers(1, pcs)])
	entry := anchor
	base := **(**uintptr)(unsafe.Pointer(&entry))
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		print(int(frame.PC-base), " ", frame.Func == nil, " ", frame.Function, " ", frame.File, ":", frame.Line, "\n")
	}
}

func (c *counter) inner() {
	c.calls++
	report()
}

func (c *counter) middle() {
	c.inner()
	c.calls++
}

//go:noinline
func outer(c *counter) {
	c.middle()
}

func main() {
	outer(&counter{})
}
