// Four goroutines call main.fib 21891 times each, allocate, and are signalled. Any Go builds it.
package main

import (
	"os"
	"runtime"
	"syscall"
)

var kept [4][]byte

//go:noinline
func fib(n int) int {
	if n < 2 {
		return n
	}
	return fib(n-1) + fib(n-2)
}

//go:noinline
func job(id int, done chan bool) {
	fib(20)
	kept[id] = make([]byte, 1<<20)
	runtime.GC()
	syscall.Kill(os.Getpid(), syscall.SIGURG)
	done <- true
}

func main() {
	done := make(chan bool)
	for id := range kept {
		go job(id, done)
	}
	for range kept {
		<-done
	}
}
