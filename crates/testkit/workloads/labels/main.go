// Serves made-up requests, each under fresh labels that say which function does its work.
package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/pprof"
	"strings"
	"time"
)

var sink int

func spin() {
	for i := 0; i < 200000; i++ {
		sink += i
	}
}

//go:noinline
func search() { spin() }

//go:noinline
func checkout() { spin() }

//go:noinline
func crowded() { spin() }

//go:noinline
func unlabelled() { spin() }

func serve(work func(), labels ...string) {
	for i, text := range labels {
		labels[i] = string([]byte(text))
	}
	pprof.Do(context.Background(), pprof.Labels(labels...), func(context.Context) { work() })
}

func main() {
	var many []string
	for i := 0; i < 12; i++ {
		many = append(many, fmt.Sprint("key", i), fmt.Sprint(i))
	}
	for round, start := 0, time.Now(); round < 500 || time.Since(start) < time.Second; round++ {
		serve(search, "route", "/search", "pid", "mine")
		serve(checkout, "route", "/checkout", "tenant", strings.Repeat("é", 100))
		serve(crowded, many...)
		unlabelled()
		if round%10 == 0 {
			runtime.GC()
		}
	}
}
