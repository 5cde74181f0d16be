// A chain of methods, f0 to f12, each of which calls the next in another way. It prints `ready` once
// its calls have settled, and goes round again and again after a byte has come through the pipe `go`.
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using static System.Runtime.CompilerServices.MethodImplOptions;

interface ILink { int f2(int x); }

class Link<T> : ILink {
    [MethodImpl(NoInlining)]
    public int f2(int x) => Steps.shape.f3<string>(x) + 1;
}

class Shape {
    // With optimization, it has no frame pointer.
    [MethodImpl(NoInlining)]
    public virtual int f3<T>(int x) => Steps.unbound(x) + 1;
}

static unsafe class Steps {
    public static Shape shape = new();
    public static Func<int, int> unbound = f4;
    static ILink[] links = { new Link<byte>(), new Link<int>(), new Link<long>() };
    static List<int> list = new() { 1 };
    static Predicate<int> closed = x => f9(x) > 0;
    static object kept;
    static int total;

    // Through the stub of an interface that has several implementations.
    [MethodImpl(NoInlining)]
    static int f1(int x) => links[x % 3].f2(x) + 1;

    [MethodImpl(NoInlining)]
    static int f4(int x) {
        int* room = stackalloc int[8 + (x & 7)];
        room[1] = x;
        return Pass(room[1]) + room[1];
    }

    // With optimization, a tail call.
    [MethodImpl(NoInlining)]
    static int Pass(int x) => f5(Other(x) + x);

    [MethodImpl(NoInlining)]
    static int Other(int x) {
        switch (x & 7) {
            case 0: return total;
            case 1: return total * 3;
            case 2: return total + x;
            case 3: return total ^ 9;
            case 4: return total >> 1;
            default: return 0;
        }
    }

    // From a handler, which is too long to be copied into the method's body.
    [MethodImpl(NoInlining)]
    static int f5(int x) {
        try {
            total += Other(x);
        } finally {
            switch (x & 3) {
                case 0: total += Other(x) + Other(1); break;
                case 1: total -= Other(x) * Other(2); break;
                case 2: total ^= Other(x) - Other(3); break;
            }
            total += f6(x);
        }
        return total;
    }

    struct Page { public fixed int words[3000]; }

    // A frame of several pages.
    [MethodImpl(NoInlining), SkipLocalsInit]
    static int f6(int x) {
        Page page;
        page.words[x & 7] = x;
        return f7(page.words + (x & 7)) + 1;
    }

    // The write barrier.
    [MethodImpl(NoInlining)]
    static int f7(int* x) {
        kept = links[*x & 1];
        return f8() + 1;
    }

    // Through code that was compiled ahead of time.
    [MethodImpl(NoInlining)]
    static int f8() => list.FindIndex(closed) + 1;

    [DllImport("libc")]
    static extern nint bsearch(int* key, int* items, nint count, nint size, delegate* unmanaged[Cdecl]<int*, int*, int> compare);

    [MethodImpl(NoInlining)]
    static int f9(int x) => bsearch(&x, &x, 1, sizeof(int), &f10) == 0 ? 1 : 2;

    [UnmanagedCallersOnly(CallConvs = new[] { typeof(CallConvCdecl) })]
    static int f10(int* a, int* b) => f11(*a) - last;

    static int last;

    [MethodImpl(NoInlining)]
    static int f11(int x) {
        int a = Other(x), b = Other(a), c = Other(b);
        return last = f12(a) + a + b + c;
    }

    [MethodImpl(NoInlining)]
    static int f12(int x) => x + 1;

    [DllImport("libc")]
    static extern int open([MarshalAs(UnmanagedType.LPUTF8Str)] string path, int flags);

    [DllImport("libc")]
    static extern nint read(int file, byte* buffer, nint size);

    static void f0() {
        for (int i = 0; i < 300; i++) f1(i);
        const int readAndWrite = 2;
        int pipe = open("go", readAndWrite);
        byte signal;
        read(pipe, &signal, 0);
        Console.WriteLine("ready");
        while (read(pipe, &signal, 1) != 1) {}
        for (int i = 0; ; i++) f1(i);
    }

    static void Main() => f0();
}
