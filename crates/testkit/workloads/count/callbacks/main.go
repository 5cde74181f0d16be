// Go calls C, which calls back into Go, from the same thread and from one of its own.
package main

/*
void c_outer(int depth);
void c_threaded(void);
*/
import "C"

import "time"

//go:noinline
func grow(depth int) int {
	if depth == 0 {
		time.Sleep(time.Millisecond)
		return 0
	}
	return grow(depth-1) + 1
}

//export goInner
func goInner(depth C.int) { grow(int(depth)) }

//go:noinline
func crossing() { C.c_outer(1000) }

//go:noinline
func after() {}

func main() {
	crossing()
	C.c_threaded()
	after()
}
