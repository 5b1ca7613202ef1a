//! The elementwise primitives, with their names and the dtypes they take.

use crate::DType;

macro_rules! primitives {
    ($(#[$about:meta])* $family:ident { $($(#[$doc:meta])* $variant:ident $name:literal $takes:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $family {
            $(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $variant,)*
        }

        impl $family {
            /// Every member.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in the text form.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Whether it takes operands of `dtype`.
            #[inline]
            pub fn takes(self, dtype: DType) -> bool {
                match self { $(Self::$variant => $takes(dtype),)* }
            }
        }
    };
}

fn floats(dtype: DType) -> bool {
    dtype.is_float()
}

fn wide_floats(dtype: DType) -> bool {
    dtype.is_wide_float()
}

fn complex(dtype: DType) -> bool {
    dtype.is_complex()
}

fn inexact(dtype: DType) -> bool {
    dtype.is_inexact()
}

fn arithmetic(dtype: DType) -> bool {
    dtype.is_arithmetic()
}

fn integers(dtype: DType) -> bool {
    dtype.is_integer()
}

fn numbers(dtype: DType) -> bool {
    dtype.is_number()
}

fn bits(dtype: DType) -> bool {
    dtype.is_discrete()
}

fn words(dtype: DType) -> bool {
    dtype == DType::I64
}

fn anything(_: DType) -> bool {
    true
}

primitives! {
    /// A function of one element. Integers wrap, and floats have C's special values.
    Unary {
        Neg "neg" arithmetic,
        Abs "abs" numbers,
        /// −1, 0 or 1, and NaN for NaN.
        Sign "sign" numbers,
        Square "square" arithmetic,
        Not "not" bits,
        Conj "conj" complex,
        /// It gives the dtype of a part, as the next four do.
        Real "real" complex,
        Imag "imag" complex,
        /// `hypot` of the parts.
        Modulus "modulus" complex,
        SquaredModulus "squared_modulus" complex,
        /// `atan2` of the parts. At 0 its slope is 0, and its higher derivatives are NaN.
        Angle "angle" complex,
        Floor "floor" floats,
        Ceil "ceil" floats,
        /// Halves go to even.
        Round "round" floats,
        Sqrt "sqrt" inexact,
        Rsqrt "rsqrt" inexact,
        Exp "exp" inexact,
        ExpM1 "exp_m1" inexact,
        Ln "ln" inexact,
        Ln1p "ln_1p" inexact,
        Sin "sin" inexact,
        Cos "cos" inexact,
        Tan "tan" floats,
        Asin "asin" floats,
        Acos "acos" floats,
        Atan "atan" floats,
        Sinh "sinh" inexact,
        Cosh "cosh" inexact,
        Tanh "tanh" inexact,
        Erf "erf" floats,
        Erfc "erfc" floats,
        Sigmoid "sigmoid" floats,
        Softplus "softplus" floats,
        /// ln |Γ(x)|.
        LnGamma "ln_gamma" floats,
        /// +0 for −0, and otherwise x. It takes a value into or out of a [marked](crate::Marks) tensor.
        UnsignZero "unsign_zero" inexact,
        /// −0 for −0, and otherwise 1.
        Presence "presence" floats,
        /// 1 / cosh²(x), the slope of `tanh`.
        Sech2 "sech2" inexact,
        /// √x of a sum of squares. At 0 its slope is 0, and its higher derivatives are NaN.
        NormRoot "norm_root" floats,
        /// ⌊log₂ |x|⌋, and 0 for 0, an infinity or NaN.
        Exponent "exponent" floats,
        /// Rounds towards zero.
        Trunc "trunc" floats,
        Cbrt "cbrt" floats,
        Exp2 "exp2" floats,
        Log2 "log2" floats,
        Log10 "log10" floats,
        Asinh "asinh" floats,
        Acosh "acosh" floats,
        Atanh "atanh" floats,
        Logit "logit" floats,
        LogSigmoid "log_sigmoid" floats,
        /// ln(1 − e⁻ˣ).
        Log1mExp "log1mexp" floats,
        /// sin(πx) / πx.
        Sinc "sinc" floats,
        Digamma "digamma" floats,
        Trigamma "trigamma" floats,
        /// exp(x²) erfc(x).
        Erfcx "erfcx" floats,
        Erfinv "erfinv" floats,
        /// The normal distribution function Φ.
        Ndtr "ndtr" floats,
        LogNdtr "log_ndtr" floats,
        /// Φ′(x) / Φ(x).
        LogNdtrSlope "log_ndtr_slope" floats,
        /// x + Φ′(x) / Φ(x).
        NdtrGap "ndtr_gap" floats,
        Ndtri "ndtri" floats,
        I0e "i0e" floats,
        I1e "i1e" floats,
        J0 "j0" floats,
        J1 "j1" floats,
    }
}

primitives! {
    /// A function of two elements of one dtype.
    Binary {
        Add "add" arithmetic,
        Sub "sub" arithmetic,
        Mul "mul" arithmetic,
        /// 0 where the first operand is 0, even if the second is not finite; otherwise their product.
        MulMasked "mul_masked" inexact,
        Div "div" inexact,
        /// Rounds down. An integer divided by 0 gives 0.
        FloorDiv "floor_div" numbers,
        /// Exact, with the divisor's sign. An integer divided by 0 leaves 0.
        Rem "rem" numbers,
        Pow "pow" inexact,
        Atan2 "atan2" floats,
        Hypot "hypot" floats,
        /// x 2ⁿ of (x, n), for a whole n of any size. It is flat in n.
        Ldexp "ldexp" floats,
        /// ψ⁽ⁿ⁾(x) of (n, x), for a whole n ≥ 0.
        Polygamma "polygamma" floats,
        /// NaN on either side wins.
        Max "max" numbers,
        /// NaN on either side wins.
        Min "min" numbers,
        /// The complex number with this real and this imaginary part.
        Complex "complex" wide_floats,
        And "and" bits,
        Or "or" bits,
        Xor "xor" bits,
        /// The count is taken modulo the width.
        Shl "shl" integers,
        /// Shifts in zeros. The count is taken modulo the width.
        Shr "shr" integers,
        /// Threefry-2x32 with 20 rounds, of (key, counter). Word 0 of each is its low half.
        Threefry "threefry" words,
        Eq "eq" anything,
        Ne "ne" anything,
        Lt "lt" numbers,
        Le "le" numbers,
        Gt "gt" numbers,
        Ge "ge" numbers,
        /// −0 where the [marked](crate::Marks) first operand is −0; otherwise their product, with +0 for a zero.
        MulPresent "mul_present" inexact,
        /// Likewise their quotient.
        DivPresent "div_present" inexact,
        Copysign "copysign" floats,
        /// x ln y, but 0 where x is 0 and y is not NaN.
        XLogY "xlogy" floats,
        /// Likewise x ln(1 + y).
        XLog1pY "xlog1py" floats,
        /// ln B(x, y), for positive operands.
        BetaLn "betaln" floats,
        /// ψ(x + y) − ψ(x), for positive operands.
        DigammaGap "digamma_gap" floats,
    }
}

impl Unary {
    /// The dtype of the result, for an operand of `dtype`.
    #[inline]
    pub fn gives(self, dtype: DType) -> DType {
        match self {
            Self::Real | Self::Imag | Self::Modulus | Self::SquaredModulus | Self::Angle => dtype.real(),
            _ => dtype,
        }
    }
}

impl Binary {
    /// The dtype of the result, for operands of `dtype`.
    #[inline]
    pub fn gives(self, dtype: DType) -> DType {
        match self {
            Self::Complex => dtype.complex(),
            _ if self.is_comparison() => DType::Bool,
            _ => dtype,
        }
    }

    /// Whether the result is `bool` whatever the operands are.
    #[inline]
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge)
    }
}
