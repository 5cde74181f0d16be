// Calls each of three functions 1,000 times on stacks that have to grow. Each has another form of stack check.
package main

//go:noinline
func small(depth int) byte {
	var frame [32]byte
	frame[depth] = 1
	if depth > 0 {
		frame[0] = small(depth - 1)
	}
	return frame[depth/2]
}

//go:noinline
func medium(depth int) byte {
	var frame [1600]byte
	frame[depth] = 1
	if depth > 0 {
		frame[0] = medium(depth - 1)
	}
	return frame[depth/2]
}

//go:noinline
func large(depth int) byte {
	var frame [9000]byte
	frame[depth] = 1
	if depth > 0 {
		frame[0] = large(depth - 1)
	}
	return frame[depth/2]
}

func main() {
	done := make(chan byte)
	for i := 0; i < 10; i++ {
		go func() { done <- small(24) + small(24) + small(24) + small(24) }()
		<-done
	}
	for i := 0; i < 100; i++ {
		go func() { done <- medium(9) + large(9) }()
		<-done
	}
}
