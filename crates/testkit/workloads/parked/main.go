// Parks goroutines in several ways, writes what the runtime says of them, and prints "ready".
//
// The file "callers" gets a line for each: a name, and the frames from runtime.Callers. The file
// "states" gets the runtime's own traceback.
package main

import (
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"
)

var callers string

// Returns its argument, so that the wait can be on the same line.
//
//go:noinline
func note[T any](name string, value T) T {
	addresses := make([]uintptr, 200)
	frames := runtime.CallersFrames(addresses[:runtime.Callers(2, addresses)])
	callers += name
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		callers += " " + frame.Function + ":" + strconv.Itoa(frame.Line)
	}
	callers += "\n"
	return value
}

func inlined(depth int) { receive(depth) }

//go:noinline
func receive(depth int) {
	if depth > 0 {
		inlined(depth - 1)
		return
	}
	<-note("receive", make(chan int))
}

func sleep() { time.Sleep(note("sleep", time.Hour)) }

var held sync.Mutex

func lock() { note("lock", &held).Lock() }

func main() {
	runtime.GOMAXPROCS(1)
	held.Lock()
	for i := 0; i < 3; i++ {
		go func() { receive(5) }()
	}
	go sleep()
	go lock()
	// A collection leaves a copy of the runtime's list of goroutines, and workers that wait.
	runtime.GC()
	for i := 0; i < 100; i++ {
		runtime.Gosched()
	}
	states := make([]byte, 1<<16)
	_ = os.WriteFile("states", states[:runtime.Stack(states, true)], 0o600)
	_ = os.WriteFile("callers", []byte(callers), 0o600)
	_, _ = os.Stdout.WriteString("ready\n")
	for {
		_, _, _ = syscall.Syscall6(syscall.SYS_PPOLL, 0, 0, 0, 0, 0, 0)
	}
}
