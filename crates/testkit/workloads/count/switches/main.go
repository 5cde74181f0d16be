// Every way in which Go's runtime switches or moves stacks. It calls main.fib 4 * 21891 times.
package main

import (
	"iter"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
)

var (
	kept    [4][]byte
	nowhere *int
	stop    atomic.Bool
)

//go:noinline
func fib(n int) int {
	if n < 2 {
		return n
	}
	return fib(n-1) + fib(n-2)
}

//go:noinline
func job(id int) {
	fib(20)
	for range 3000 {
		kept[id] = make([]byte, 1024)
	}
	syscall.Kill(os.Getpid(), syscall.SIGURG)
}

//go:noinline
func mark() {}

// Grows the stack, faults at the bottom, and recovers half way up.
//
//go:noinline
func dive(depth int) (result int) {
	if depth == 500 {
		defer func() { recover() }()
	}
	if depth == 0 {
		return *nowhere
	}
	result = dive(depth - 1)
	mark()
	return result
}

// Sleeps while the collector shrinks its stack and others work.
//
//go:noinline
func sleeper(wake chan bool) {
	dive(1000)
	wait(wake)
}

//go:noinline
func wait(wake chan bool) { <-wake }

// Makes no calls, so only a signal can take its thread.
//
//go:noinline
func spin(started *atomic.Bool) {
	for started.Store(true); !stop.Load(); {
	}
}

//go:noinline
func pull() {
	next, done := iter.Pull(func(yield func(int) bool) {
		for yield(1) {
		}
	})
	for range 10 {
		next()
	}
	done()
}

func main() {
	var jobs, others sync.WaitGroup
	wake := make(chan bool)
	var started atomic.Bool
	others.Go(func() { sleeper(wake) })
	others.Go(func() { spin(&started) })
	others.Go(pull)
	others.Go(runtime.Goexit)
	others.Go(runtime.LockOSThread)
	for !started.Load() {
		runtime.Gosched()
	}
	runtime.GC()
	stop.Store(true)
	for id := range kept {
		jobs.Go(func() { job(id) })
	}
	jobs.Wait()
	close(wake)
	others.Wait()
}
